package limiter

import (
	"strings"
	"testing"
	"time"
)

var goodRates = map[string]Rate{
	"100/s":        {100, time.Second},
	"100 / s":      {100, time.Second},
	" 7/SECONDS ":  {7, time.Second},
	"100/min":      {100, time.Minute},
	"5/m":          {5, time.Minute},
	"5/Minute":     {5, time.Minute},
	"1000/h":       {1000, time.Hour},
	"10000/d":      {10000, day},
	"20/10s":       {20, 10 * time.Second},
	"20/10 sec":    {20, 10 * time.Second},
	"3/250ms":      {3, 250 * time.Millisecond},
	"9/1h30m":      {9, 90 * time.Minute},
	"1/30 days":    {1, 30 * day},
	"1000000000/s": {maxCount, time.Second},
}

var badRates = []string{
	"", "100", "100/", "/s", "100/10", "0/s", "-1/s", "1.5/s", "1/0s", "1/-1s", "1/fortnight", "1/s/s",
	"99999999999999999999/s", "1/99999999999999999999d", "1/999999999d", "1/367d",
}

func TestParseRate(t *testing.T) {
	for text, want := range goodRates {
		if got, err := ParseRate(text); got != want || err != nil {
			t.Errorf("ParseRate(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range badRates {
		if _, err := ParseRate(text); err == nil || !strings.Contains(err.Error(), "100/s") {
			t.Errorf("ParseRate(%q) gave %v; want an error with a hint", text, err)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for text := range goodRates {
		f.Add(text)
	}
	for _, text := range badRates {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, err := ParseRate(text)
		if err != nil {
			return
		}
		var again Rate
		written, _ := rate.MarshalText()
		if err := again.UnmarshalText(written); err != nil || again != rate || rate.validate() != nil {
			t.Errorf("%q is written as %q and read as %v, %v", text, written, again, err)
		}
	})
}

func TestOutageText(t *testing.T) {
	for _, want := range []Outage{Share, Allow, Deny} {
		got := Outage(-1)
		text, _ := want.MarshalText()
		if err := got.UnmarshalText(text); err != nil || got != want {
			t.Errorf("%s is read as %v, %v", text, got, err)
		}
	}
	if err := new(Outage).UnmarshalText([]byte("open")); err == nil {
		t.Error("an unknown mode was accepted")
	}
}
