"""pool-stream: a bounded, ranked pool between recalls and human reviewers.

The public interface is the `pool-stream` command, its configuration, its records and its HTTP routes. In Python, only
the names in `__all__` are public; every submodule is internal and may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
