"""Dealing images into parts, so that each part has its share of every class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations

from gpubof.data.sources.folders import Item

Bundle = list[Item]  # images that must stay in one part
_MOST_PASSES = 10
_MOST_SWAPPED = 100  # bundles. More are well balanced without it, and have too many pairs


def bundles_of(items: Sequence[Item], contents: Sequence[str] | None = None) -> list[Bundle]:
    """Images are bundled if they share a group, or their `contents`, or are linked through such."""
    leaders = list(range(len(items)))

    def leader(at: int) -> int:
        while leaders[at] != at:
            leaders[at] = leaders[leaders[at]]
            at = leaders[at]
        return at

    for keys in ([item.group for item in items], contents or ()):
        firsts: dict[str, int] = {}
        for at, key in enumerate(keys):
            if key:
                leaders[leader(at)] = leader(firsts.setdefault(key, at))
    bundles = defaultdict(list)
    for at, item in enumerate(items):
        bundles[leader(at)].append(item)
    return list(bundles.values())


def class_sizes(items: Sequence[Item]) -> Counter[str]:
    """The number of images of each class. Those without any label count under ""."""
    return Counter(label for item in items for label in item.classes or [""])


def amount(share: float, total: int) -> int:
    """A count as it is, or a fraction of `total` as a count of at least 1."""
    return max(1, int(round(share * total, 6) + 0.5)) if isinstance(share, float) else share


def deal(
    bundles: Sequence[Bundle], shares: Sequence[Mapping[str, float]], rank: Callable[[str], int]
) -> list[list[Item]]:
    """Whole bundles, in one part for each of `shares`, which gives its fraction of every class.

    Each bundle goes to the part that is furthest behind in its classes. Large bundles go first, so
    that small ones can even out what they upset. Bundles then move or swap while that gives a part
    a class that it lacks, or lowers the squared error. Lone images with one label meet the shares
    exactly, up to rounding.
    """
    bundles = sorted(
        bundles, key=lambda bundle: (-len(bundle).bit_length(), min(rank(i.path) for i in bundle))
    )
    sizes = [class_sizes(bundle) for bundle in bundles]
    totals = class_sizes([item for bundle in bundles for item in bundle])
    parts = range(len(shares))
    places: list[int] = []
    counts: list[Counter[str]] = [Counter() for _ in parts]

    def surplus(part: int, own: Counter[str], dealt: Counter[str]) -> float:
        terms = (
            n * (counts[part][c] - shares[part][c] * dealt[c]) / totals[c] for c, n in own.items()
        )
        return round(sum(terms), 12)  # so that rounding errors break no ties

    def cost(moved: Sequence[int], to: Sequence[int]) -> tuple[int, float]:
        pairs = [(part, sizes[at]) for at, part in zip(moved, to, strict=True)]
        lacking = sum(1 for p, own in pairs for c in own if shares[p][c] and not counts[p][c])
        return -lacking, round(sum(surplus(p, own, totals) for p, own in pairs), 9)

    def move(moved: Sequence[int], options: Iterable[Sequence[int]]) -> None:
        """Put these bundles in the best of the options for their parts, unless none is better."""
        for at in moved:
            counts[places[at]].subtract(sizes[at])
        best = min([[places[at] for at in moved], *options], key=lambda to: cost(moved, to))
        for at, part in zip(moved, best, strict=True):
            places[at] = part
            counts[part].update(sizes[at])

    images, dealt = [0] * len(shares), Counter[str]()
    for bundle, own in zip(bundles, sizes, strict=True):
        dealt.update(own)
        places.append(place := min(parts, key=lambda p: (surplus(p, own, dealt), images[p])))
        counts[place].update(own)
        images[place] += len(bundle)
    for _ in range(_MOST_PASSES):
        before = list(places)
        for at in range(len(bundles)):
            move([at], ([part] for part in parts))
        for a, b in combinations(range(len(bundles)), 2) if len(bundles) <= _MOST_SWAPPED else ():
            if places[a] != places[b] and sizes[a] != sizes[b]:
                move([a, b], [[places[b], places[a]]])
        if places == before:
            break
    placed = list(zip(bundles, places, strict=True))
    return [[item for bundle, place in placed if place == p for item in bundle] for p in parts]
