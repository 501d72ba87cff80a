"""What can happen to a deployment, and the alerts that should say so. No other may fire."""

import math

from tests.deploy.scrapes import DAY, HOUR, Story

DRIFT, FEATURE_DRIFT = 'score_drift{detector="done"}', 'feature_drift{feature="amount"}'


def turns(before, after, at, until=math.inf):
    return lambda now: after if at <= now < until else before


def crashing(every, answers_for):
    return lambda now: now - now % every if now % every < answers_for else None


# Three hours, in steps of two minutes.
HOURS = {
    "healthy": Story(),
    "idle": Story(traffic=0, gauges={"lag_records": 0}),
    "inside-a-daily-window": Story(window=DAY),
    "a-lull": Story(traffic=turns(1000, 0, 30, 150), gauges={"lag_records": 0}),
    "a-trickle": Story(traffic=lambda now: now % 26 == 0, gauges={"lag_records": 0}),
    "a-deploy": Story(started=lambda now: 0 if now < 90 else 94 if now > 92 else None, moves=True),
    "dies": Story("Down", started=turns(0, None, 90)),
    "vanishes": Story("Down", started=turns(0, None, 90), moves=True),
    "crash-loop": Story("NotReady Restarting", started=crashing(6, 2), gauges={"ready": 0}),
    "killed-in-work": Story("Restarting", started=crashing(10, 8)),
    "no-topic": Story("NotReady", traffic=0, gauges={"ready": 0, "lag_records": 0}),
    "a-short-outage": Story(gauges={"ready": turns(1, 0, 60, 68)}),
    "stalls": Story("Stalled", gauges={"healthy": turns(1, 0, 90)}),
    "stalls-and-is-restarted": Story("Stalled", gauges={"healthy": lambda now: now % 12 < 10}),
    "stalled-once": Story("Stalled", resolved=True, gauges={"healthy": turns(1, 0, 90, 92)}),
    "falls-behind": Story(
        "Lagging",
        gauges={"lag_records": lambda now: 500 * now, "watermark_delay_seconds": lambda t: 30 * t},
    ),
    "a-burst": Story(gauges={"lag_records": turns(0, 10**6, 60, 70)}),
    "fast-with-some-lag": Story(traffic=10**6, gauges={"lag_records": 10**5}),
    "arrivals-are-slow": Story("ArrivalsSlow", slow=turns(0, 0.1, 90)),
    "slow-after-a-restart": Story(slow=turns(0, 1, 90, 94)),
    "the-window-pass-falls-behind": Story(
        "WindowPassBehind", gauges={"pending_windows": lambda now: now // 10}
    ),
    "windows-of-a-backlog": Story(gauges={"pending_windows": 30, "backlog": 1}),
    "too-little-capacity": Story(
        "MemoryShort", gauges={'memory_shortfall_seconds{memory="pairs"}': turns(0, 3600, 90)}
    ),
    "a-slow-clock": Story("WindowsLate", gauges={"watermark_delay_seconds": 3600}),
    "a-long-grace": Story(gauges={"watermark_delay_seconds": 3601, "grace_seconds": 3600}),
    "records-are-stuck": Story("RecordsWaiting", gauges={"longest_wait_seconds": lambda t: 60 * t}),
    "records-wait-for-a-long-window": Story(
        window=DAY, gauges={"longest_wait_seconds": lambda now: 60 * now}
    ),
    "a-fast-clock": Story(gauges={"longest_wait_seconds": 360}),
    "a-partition-is-left-behind": Story("RecordsLate", late=turns(0, 0.25, 90)),
    "a-few-late-records": Story(late=0.002),
    "cannot-save": Story("CheckpointOld", can_save=turns(True, False, 90)),
    "never-saves": Story("CheckpointOld", can_save=False),
    "saves-hourly": Story(checkpoint_interval=HOUR, started=turns(0, 90, 90)),
    "a-new-format": Story("RejectsRising", rejected=turns(0, 0.2, 90)),
    "a-format-mended": Story("RejectsRising", resolved=True, rejected=turns(0, 1, 120, 160)),
    "a-few-rejects": Story(rejected=0.002),
    "a-reject-in-a-trickle": Story(
        traffic=1, rejected=turns(0, 1, 90, 94), gauges={"lag_records": 0}
    ),
    "floods": Story("AlertFlood", alerted=turns(0.0005, 0.05, 150)),
    "floods-past-the-budget": Story("AlertFlood", withheld=turns(0, 0.05, 150)),
    "always-past-the-budget": Story(withheld=0.05),
    "a-busy-hour": Story(traffic=turns(1000, 50_000, 120)),
    "a-warm-up-ends": Story(window=2 * HOUR, alerted=0.005),
    "a-bad-model": Story("ModelRefused", gauges={"model_refused": turns(0, 1, 90)}),
    "a-bad-list": Story("AllowListBroken", gauges={"allow_list_broken": turns(0, 1, 90)}),
    "bad-rules": Story("RulesBroken", gauges={"rules_broken": turns(0, 1, 90)}),
    "no-withheld-topic": Story(
        "WithheldTopicBroken", gauges={"withheld_topic_broken": turns(0, 1, 90)}
    ),
    "bad-rates": Story("RatesBroken", gauges={"rates_broken": turns(0, 1, 90)}),
    "a-rule-floods": Story("RuleFlood", resolved=True, past_a_rules_limit=lambda now: now == 90),
    "a-new-currency": Story("RateMissing", unrated=turns(0, 2, 90)),
    "one-odd-currency": Story(unrated=lambda now: now == 90),
    "labels-with-other-ids": Story("LabelsUnmatched", labels=1, unmatched_labels=turns(0, 1, 90)),
    "a-few-stray-labels": Story(labels=10, unmatched_labels=0.2),
    "half-written-files": Story(
        gauges=dict.fromkeys(["model_refused", "allow_list_broken"], turns(0, 1, 90, 94))
    ),
    "a-failed-refit": Story("RefitFailed", failed_refits=lambda now: now == 90),
    "a-refit-retried": Story(
        failed_refits=lambda now: now == 90, trained_refits=lambda now: now == 96
    ),
}

# Nine days, by the hour.
DAYS = {
    "healthy": Story(labels=1, gauges={DRIFT: turns(math.nan, 0.05, DAY)}),
    "daily-windows": Story(window=DAY, started=lambda now: now - now % (50 * HOUR), moves=True),
    "one-quiet-daily-window": Story(window=DAY, alerted=turns(0.0005, 0, 5 * DAY, 6 * DAY)),
    "goes-idle": Story(traffic=turns(1000, 0, 3 * DAY), labels=turns(1, 0, 3 * DAY + HOUR)),
    "falls-silent": Story("NoAlerts", alerted=turns(0.0005, 0, 9 * DAY - 6 * HOUR)),
    "daily-windows-fall-silent": Story("NoAlerts", window=DAY, alerted=turns(0.0005, 0, 5 * DAY)),
    "silent-by-threshold": Story("NoAlerts", budget=(0, 0), alerted=turns(0.0005, 0, 4 * DAY)),
    "never-alerts": Story("NoAlerts", alerted=0),
    "never-alerts-by-the-day": Story("NoAlerts", budget=(0, 10), window=HOUR, alerted=0),
    "too-small-to-expect-alerts": Story(traffic=10, alerted=0),
    "a-daily-window-floods": Story(
        "AlertFlood", resolved=True, window=DAY, withheld=turns(0, 0.05, 5 * DAY, 6 * DAY)
    ),
    "drifts": Story("ScoreDrift", gauges={DRIFT: turns(0.05, 0.4, 8 * DAY), FEATURE_DRIFT: 0.15}),
    "only-the-graph-ages": Story(gauges={DRIFT: turns(0.05, 0.4, DAY)}),
    "differs-at-night": Story(
        gauges={DRIFT: lambda now: 0.4 * (now % DAY < 5 * HOUR), FEATURE_DRIFT: 0.4}
    ),
    "labels-stop": Story("LabelsStopped", labels=turns(1, 0, 5 * DAY)),
    "a-weekend": Story(labels=turns(1, 0, 4 * DAY + 17 * HOUR, 7 * DAY + 9 * HOUR)),
}

IN_A_GROUP = {
    "loses-a-worker": Story("WorkerMissing", follower_is_up=turns(True, False, 90)),
    "misses-a-scrape": Story(follower_is_up=turns(True, False, 90, 94)),
}

# Only the job's name says that these are eddywatch, or not.
NEVER_UP = {
    "eddywatch": Story("Down", started=None),
    "fraud/eddywatch": Story("Down", started=None),
    "eddywatch-kafka": Story(started=None),
}
