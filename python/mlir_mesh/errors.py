"""The exceptions that the package raises for bad input."""


class MeshError(Exception):
    """The base of every error that bad input causes. Its text is fit to show to a user."""


class PlanError(MeshError, ValueError):
    """A plan is malformed, or does not fit the module."""


class PartitionError(MeshError):
    """A module cannot be partitioned."""


class RunError(MeshError):
    """A program cannot be run on the arrays given, or failed while running."""
