about: 60 reviewers, whose outcomes are reported every five minutes
duration: 6h
shifts: [{reviewers: 60}]
traffic: [{load: 2}]
report_every: 5m
