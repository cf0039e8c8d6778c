"""Networks, the classifier around them, and its saved forms."""
