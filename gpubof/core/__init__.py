"""Records, the stage contract, errors, argument checks and the model file."""
