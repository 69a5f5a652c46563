"""Making versions: the scheduler, replay, refresh, the gate and retention."""
