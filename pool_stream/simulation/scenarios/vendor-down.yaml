about: 60 reviewers at two vendors, the smaller of which is down for three hours and drops what has expired
duration: 6h
queues: {vendor_a: 3, vendor_b: 1}
shifts: [{reviewers: 60}]
outages: [{at: 1h, until: 4h}]
drops_expired: true
traffic: [{load: 2}]
