"""Finding the same scene, object or picture again."""
