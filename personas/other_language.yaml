name: Writes in Spanish
goal: Necesito un vuelo, por favor.
style: Writes only in Spanish, whatever language the assistant uses. Names, numbers and dates stay as the facts give them.
traits: [other_language]
facts:
  destination city: Málaga
  cabin: economy
  travel date: 14 de febrero
  seat: ventanilla
