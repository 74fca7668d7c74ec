import signal

# A shell starts a background job with SIGINT ignored, and every program that a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
