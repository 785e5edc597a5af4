from gpubof.runtime.machine import *  # noqa: F403
