"""`make demo`"""
