"""Behind `Classifier`: the fast copy, replay, hooks, embeddings and devices."""
