about: 60 reviewers, and a night of eight hours with nobody on duty
duration: 14h
shifts: [{reviewers: 60}, {at: 3h, reviewers: 0}, {at: 11h, reviewers: 60}]
traffic: [{load: 2}, {at: 3h, load: 0.5}, {at: 11h, load: 2}]
