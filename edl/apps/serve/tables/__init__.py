"""The review of whole tables: a grid beside each page, which is read again as the reader learns."""
