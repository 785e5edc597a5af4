_target_: gpubof.ASMK
neighbours: 3  # the number of nearest words for a query's point; a stored point has only one
selectivity: 3.0  # the exponent that suppresses weak matches
probes: 8  # how many clusters of words are searched for a point's nearest word; null searches all
