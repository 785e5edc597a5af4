from gpubof.cache.steps import *  # noqa: F403
