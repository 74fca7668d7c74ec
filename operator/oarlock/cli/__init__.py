"""The `oarlock` command. Each command imports what it needs only when it runs, so that all start quickly."""
