"""fabscope measures a GPU cluster's fabric. This package marks a job's phases for its trace."""

from fabscope.marks import phase

__all__ = ["phase"]
