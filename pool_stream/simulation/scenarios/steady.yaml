about: 60 reviewers, and twice the items that they can review
duration: 6h
shifts: [{reviewers: 60}]
traffic: [{load: 2}]
