"""`python -m oarlock.cli`"""

from oarlock.cli.app import main

main()
