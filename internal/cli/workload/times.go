package workload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const keepTheDigits = "format the column as yyyy-mm-dd hh:mm:ss.000"

// parseTimes returns each record's time from that of the first.
func parseTimes(records []record, unit time.Duration) (times []time.Duration, err error) {
	if len(records) == 0 {
		return nil, nil
	}
	if _, ok := parseNumber(records[0].time); ok {
		times, err = parseNumbers(records, unit)
	} else {
		times, err = parseDates(records)
	}
	if err != nil {
		return nil, err
	}
	return times, checkPrecision(records, times)
}

// checkPrecision finds times that a spreadsheet saved as it showed them. They would
// replay as bursts that never happened.
func checkPrecision(records []record, times []time.Duration) error {
	ties := 0
	for i := range times[1:] {
		if times[i] == times[i+1] {
			ties++
		}
	}
	switch rec := records[len(records)/2]; {
	case 2*ties <= len(times):
	case strings.Count(rec.time, ":") == 1:
		return fmt.Errorf("line %d: the timestamp %.40q has no seconds, so most requests arrive together: %s", rec.line, rec.time, keepTheDigits)
	case strings.Contains(rec.time, "E+"):
		return fmt.Errorf("line %d: the timestamp %.40q is rounded, so most requests arrive together: format the column as a whole number", rec.line, rec.time)
	}
	return nil
}

func parseDates(records []record) ([]time.Duration, error) {
	// Only differences matter, so 01/02/2024 is ambiguous only if the date changes.
	monthFirst, monthErr := newDateParser(false).parseAll(records)
	if monthErr == nil && isYearFirst(records[0].time) {
		return monthFirst, nil
	}
	dayFirst, dayErr := newDateParser(true).parseAll(records)
	switch {
	case monthErr != nil && dayErr != nil && len(dayFirst) > len(monthFirst):
		return nil, dayErr
	case dayErr != nil:
		return monthFirst, monthErr
	case monthErr != nil:
		return dayFirst, dayErr
	}
	for i, rec := range records {
		if monthFirst[i] != dayFirst[i] {
			return nil, fmt.Errorf("line %d: %.40q could have the day or the month first: write dates as YYYY-MM-DD", rec.line, rec.time)
		}
	}
	return dayFirst, nil
}

func isYearFirst(date string) bool { return strings.IndexFunc(date, isNotDigit) >= 4 }

func parseNumber(text string) (float64, bool) {
	number, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	return number, err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
}

func parseNumbers(records []record, unit time.Duration) ([]time.Duration, error) {
	numbers := make([]float64, len(records))
	for i, rec := range records {
		var ok bool
		if numbers[i], ok = parseNumber(rec.time); !ok {
			return nil, fmt.Errorf("line %d: the timestamp %.40q is not a number, as the first one is", rec.line, rec.time)
		}
		if _, decimals, _ := strings.Cut(rec.time, ","); unit == time.Millisecond && len(decimals) == 3 {
			return nil, fmt.Errorf("line %d: the comma in the timestamp %.40q could mark thousands or decimals: remove it", rec.line, rec.time)
		}
	}
	first, last := slices.Min(numbers), slices.Max(numbers)
	if unit == time.Second && first > 40_000 && last < 60_000 && last > first && last-first < 10 {
		return nil, fmt.Errorf("line %d: the timestamp %.40q looks like a spreadsheet's count of days: %s", records[0].line, records[0].time, keepTheDigits)
	}
	unit = cmp.Or(unixUnit(first), unit)
	times := make([]time.Duration, len(records))
	for i, number := range numbers {
		offset := math.Round((number - numbers[0]) * float64(unit))
		if math.Abs(offset) > maxSpan {
			return nil, errTooFar(records[i])
		}
		times[i] = time.Duration(offset)
	}
	return times, nil
}

// unixUnit is the unit in which a number is a Unix time between 2001 and 2096, if any.
func unixUnit(number float64) time.Duration {
	for _, unit := range []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		if seconds := number * unit.Seconds(); seconds >= 1e9 && seconds < 4e9 {
			return unit
		}
	}
	return 0
}

func errTooFar(rec record) error {
	return fmt.Errorf("line %d: the timestamp %.40q is over ten years from the first", rec.line, rec.time)
}

// dateParser reads a date and a time of day, taking the order of day and month as given.
type dateParser struct {
	clock, ordinal *regexp.Regexp
	layouts        []string
	// A trace has few distinct dates.
	days map[string]time.Time
}

func newDateParser(dayFirst bool) *dateParser {
	numeric := "1 2"
	if dayFirst {
		numeric = "2 1"
	}
	return &dateParser{
		clock:   regexp.MustCompile(`^(?:(.*?)[ T_,]+)??(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *(?:([AP])\.?M\.?)? *(?:Z|UTC|GMT)? *(?:([+-]\d\d):?(\d\d)?)?(?: UTC)?$`),
		ordinal: regexp.MustCompile(`(\d)(?:ST|ND|RD|TH)\b|^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|\bAT$`),
		layouts: []string{
			"2006 1 2", "20060102", numeric + " 2006", numeric + " 06",
			"2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "2 Jan 06", "2006 Jan 2",
		},
		days: map[string]time.Time{"": {}},
	}
}

// parseAll returns, with an error, the times before the one that failed.
func (p *dateParser) parseAll(records []record) (times []time.Duration, err error) {
	var first time.Time
	for i, rec := range records {
		at, err := p.parse(rec.time)
		if err != nil {
			return times, fmt.Errorf("line %d: the timestamp %.40q %w", rec.line, rec.time, err)
		}
		if i == 0 {
			first = at
		}
		if float64(at.Sub(first).Abs()) > maxSpan {
			return times, errTooFar(rec)
		}
		times = append(times, at.Sub(first))
	}
	return times, nil
}

func (p *dateParser) parse(text string) (time.Time, error) {
	match := p.clock.FindStringSubmatch(strings.ToUpper(text))
	if match == nil && strings.Count(text, ":") == 1 && len(text) == len("15:46.7") {
		return time.Time{}, errors.New("is not a date, but a spreadsheet's minutes and seconds: " + keepTheDigits)
	} else if match == nil || match[1] == "" && match[4] == "" {
		return time.Time{}, errors.New("is not a date with a time of day, such as 2023-11-16 18:15:46.680")
	}
	day, ok := p.day(match[1])
	if !ok {
		return time.Time{}, errors.New("has no valid date: write it as YYYY-MM-DD")
	}
	number := func(i int) float64 { n, _ := parseNumber(match[i]); return n } // absent is 0
	hour, minute, second := number(2), number(3), number(4)
	if hour > 23 || minute > 59 || second >= 61 || match[5] != "" && hour > 12 {
		return time.Time{}, errors.New("has no valid time of day")
	}
	if match[5] != "" {
		hour = math.Mod(hour, 12)
	}
	if match[5] == "P" {
		hour += 12
	}
	zone := number(6)*60 + math.Copysign(number(7), number(6))
	return day.Add(time.Duration(hour*60+minute-zone)*time.Minute + time.Duration(math.Round(second*1e9))), nil
}

func (p *dateParser) day(text string) (time.Time, bool) {
	if day, ok := p.days[text]; ok {
		return day, true
	}
	parts := strings.FieldsFunc(p.ordinal.ReplaceAllString(text, "$1"), func(r rune) bool { return strings.ContainsRune("-/., ", r) })
	for _, layout := range p.layouts {
		if day, err := time.Parse(layout, strings.Join(parts, " ")); err == nil {
			p.days[text] = day
			return day, true
		}
	}
	return time.Time{}, false
}
