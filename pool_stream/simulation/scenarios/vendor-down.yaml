about: 60 reviewers at two vendors, the smaller of which is down for three hours
duration: 6h
queues: {vendor_a: 3, vendor_b: 1}
shifts: [{reviewers: 60}]
outages: [{at: 1h, until: 4h}]
traffic: [{load: 2}]
