package gateway

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// LoadConfig reads a YAML file as ParseConfig does. Each line of its error starts with FILE:LINE.
func LoadConfig(path string) (Config, error) {
	data, err := yamlconfig.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("reading the config: %w", err)
	}
	return parseConfig(path, data)
}

// ParseConfig decodes and validates YAML, with ${VAR} in values taken from the
// environment. Its error lists every mistake with its line, its field and a
// hint. Defaults are not filled in, so code can still change what they follow.
func ParseConfig(yaml []byte) (Config, error) { return parseConfig("", yaml) }

func parseConfig(file string, data []byte) (Config, error) {
	c, source := yamlconfig.Decode[Config](file, data)
	(&resolver{source: source}).config(c)
	if err := source.Err(); err != nil {
		return Config{}, err
	}
	return c, nil
}

// UnmarshalText reads a size such as 64MiB, 512 kB or 4096.
func (b *ByteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// humanize drops commas, and would read 1,5MiB as 15MiB.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size; write one such as 512KiB, 64MiB or 1.5GB", text)
	}
	*b = ByteSize(n)
	return nil
}
