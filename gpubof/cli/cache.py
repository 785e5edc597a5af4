"""`gpubof cache [clear]`"""

import argparse

from gpubof.cache.store import Store


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof cache", description="Show the size of the work that runs share, or clear it."
    )
    parser.add_argument("action", nargs="?", choices=["clear"], help="downloads are kept")
    store = Store()
    if parser.parse_args(arguments).action:
        store.clear()
    sizes = [status.st_size for _, status in store.entries()]
    used, limit = sum(sizes) / 2**30, store.limit / 2**30
    print(f"{store.folder}: {len(sizes)} entries, {used:.2f} of {limit:g} GiB")
    return 0
