_target_: gpubof.IKS
threshold: 0.6  # drop a point whose descriptor is within this distance of a kept one
