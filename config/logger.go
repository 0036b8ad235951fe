package config

import (
	"io"
	"log/slog"
	"strings"
)

// NewLogger returns the logger that --log-level and --log-format describe.
func NewLogger(w io.Writer, rawLevel, rawFormat string) (*slog.Logger, error) {
	if strings.EqualFold(clean(rawLevel), "warning") {
		rawLevel = "warn"
	}
	name, err := oneOf("--log-level", rawLevel, "info", "debug", "warn", "error")
	if err != nil {
		return nil, err
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(name)); err != nil {
		return nil, err
	}
	format, err := oneOf("--log-format", rawFormat, "text", "json")
	if err != nil {
		return nil, err
	}
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return slog.New(slog.NewTextHandler(w, options)), nil
}
