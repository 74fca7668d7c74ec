"""Process 1 of every training pod. Standard library only, Python 3.8 and newer."""
