from edl.training.statistics import BatchStatistics

__all__ = ["BatchStatistics"]
