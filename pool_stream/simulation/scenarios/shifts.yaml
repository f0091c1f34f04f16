about: shifts of 20, 120 and 10 reviewers
duration: 6h
shifts: [{reviewers: 20}, {at: 2h, reviewers: 120}, {at: 4h, reviewers: 10}]
traffic: [{load: 3}]
