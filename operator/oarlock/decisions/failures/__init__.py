"""What went wrong: the reasons for which an attempt ends, and the evidence for each. Nothing here writes."""
