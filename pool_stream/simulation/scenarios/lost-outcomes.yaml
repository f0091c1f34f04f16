about: 60 reviewers, 5% of whose outcomes are never reported
duration: 6h
shifts: [{reviewers: 60}]
traffic: [{load: 2}]
lost_outcomes: 0.05
