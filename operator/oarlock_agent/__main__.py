"""`python3 -m oarlock_agent`"""

import sys

from oarlock_agent.supervisor import main

sys.exit(main())
