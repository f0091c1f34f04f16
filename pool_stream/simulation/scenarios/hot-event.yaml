about: 60 reviewers, and tenfold traffic for half an hour
duration: 6h
shifts: [{reviewers: 60}]
traffic: [{load: 2}, {at: 2h, load: 20}, {at: 2h30m, load: 2}]
