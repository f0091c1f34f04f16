about: 60 reviewers, and an hour with hardly any traffic, in which the pool runs dry
duration: 6h
shifts: [{reviewers: 60}]
traffic: [{load: 1.1}, {at: 2h, load: 0.05}, {at: 3h, load: 2}]
