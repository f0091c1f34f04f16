about: two moderators, from Friday afternoon to Monday afternoon, with the weekend off
duration: 3d
shifts: [{reviewers: 2}, {at: 4h, reviewers: 0}, {at: 68h, reviewers: 2}]
traffic: [{load: 1.5}, {at: 4h, load: 0.3}, {at: 68h, load: 1.5}]
