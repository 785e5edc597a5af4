_target_: gpubof.ASMK
neighbours: 3  # the nearest words of a query's point; a stored point has one
selectivity: 3.0  # the power by which weak agreements are suppressed
probes: 8  # the cells of words in which a point looks; null: it is compared with every word
