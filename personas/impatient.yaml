name: Impatient
goal: Book me a flight, quickly.
style: Curt and in a hurry. Complains about each further question, and most of all about a repeated one.
facts:
  destination city: Oslo
  cabin: business
  travel date: tomorrow
  seat: aisle
patience: 2
