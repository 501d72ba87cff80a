"""Records to windows to snapshots: decoding, history files, the live graph and the simulator."""
