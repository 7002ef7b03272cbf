name: Cooperative
goal: I would like to book a flight.
style: Friendly and clear. Answers exactly what was asked, in a sentence or two.
facts:
  destination city: Oslo
  cabin: business
  travel date: 2027-03-12
  seat: window
