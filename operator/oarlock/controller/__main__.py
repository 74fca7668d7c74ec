"""`python -m oarlock.controller`"""

from oarlock.controller.main import main

main()
