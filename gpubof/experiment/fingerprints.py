from gpubof.cache.fingerprints import *  # noqa: F403
