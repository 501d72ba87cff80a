"""From the detectors' signals to one score: z-scores, calibration, fusion and drift."""
