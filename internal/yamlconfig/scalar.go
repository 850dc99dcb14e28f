package yamlconfig

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func isScalar(v reflect.Value) bool {
	if _, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return true
	}
	return v.Kind() != reflect.Struct && v.Kind() != reflect.Slice && v.Kind() != reflect.Map
}

// setScalar reads text by the type of v. YAML's own guess at the type plays no
// part, so a password may look like a number and a number may be quoted.
func setScalar(v reflect.Value, text string) (err error) {
	if v.Kind() == reflect.String {
		v.SetString(text)
		return nil
	}
	if text = Clip(strings.TrimSpace(text)); text == "" {
		return errors.New("is empty; give it a value or remove the key")
	}
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(text))
	case *time.Duration:
		*target, err = parseDuration(text)
	case *int:
		*target, err = parseInt(text)
	case *float64:
		*target, err = parseShare(text)
	case *bool:
		*target, err = parseBool(text)
	default:
		err = fmt.Errorf("a %s cannot be read from YAML", v.Type())
	}
	return err
}

var (
	durationPart  = regexp.MustCompile(`([0-9]*\.?[0-9]+)\s*([a-zµμ]+)\s*`)
	durationUnits = map[string]string{
		"msec": "ms", "millisecond": "ms", "milliseconds": "ms",
		"sec": "s", "secs": "s", "second": "s", "seconds": "s",
		"min": "m", "mins": "m", "minute": "m", "minutes": "m",
		"hr": "h", "hrs": "h", "hour": "h", "hours": "h",
	}
)

// parseDuration is time.ParseDuration with days, spaces and units written out.
func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(durationPart.ReplaceAllStringFunc(strings.ToLower(text), func(part string) string {
		parts := durationPart.FindStringSubmatch(part)
		count, unit := parts[1], parts[2]
		if unit == "d" || unit == "day" || unit == "days" {
			days, _ := strconv.ParseFloat(count, 64)
			return strconv.FormatFloat(days*24, 'f', -1, 64) + "h"
		}
		if short, ok := durationUnits[unit]; ok {
			unit = short
		}
		return count + unit
	}))
	if err == nil {
		return d, nil
	}
	const hint = "write a duration such as 500ms, 5s, 10m, 2h or 1d"
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, fmt.Errorf("%q has no unit; %s", text, hint)
	}
	return 0, fmt.Errorf("%q is not a duration; %s", text, hint)
}

func parseInt(text string) (int, error) {
	const largestExact = min(1<<53, math.MaxInt)
	f, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	// 100.000 is a hundred to some writers and a hundred thousand to others.
	_, decimals, _ := strings.Cut(text, ".")
	if err != nil || f != math.Trunc(f) || decimals == "000" {
		return 0, fmt.Errorf("%q is not a whole number; write digits only, such as 100", text)
	}
	if math.Abs(f) > largestExact {
		return 0, fmt.Errorf("%q is too large", text)
	}
	return int(f), nil
}

func parseShare(text string) (float64, error) {
	number, percent := strings.CutSuffix(text, "%")
	f, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, fmt.Errorf("%q is not a number; write one such as 0.25 or 25%%", text)
	}
	if percent {
		f /= 100
	}
	return f, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}
