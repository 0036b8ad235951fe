package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
)

const redacted = "xxxxx"

// Account is a broker user.
type Account struct {
	User     string
	Password Secret
}

// Secret is a string that fmt, slog and JSON do not show. Convert it to use it.
type Secret string

func (Secret) String() string { return redacted }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return redacted }

// MarshalText hides the secret from encoders.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// A password may hold spaces, but a port and then prose with an @ in it is not one.
var credentialsPattern = regexp.MustCompile(`(://[^:/@\[\s]*:)([^\d\s].*|\S*)@`)

// Redact hides the password of a URL in text, for messages that repeat what
// someone typed in the wrong place.
func Redact(text string) string {
	return credentialsPattern.ReplaceAllString(text, "${1}"+redacted+"@")
}

// fileAccount holds what --username-file and --password-file give.
func (o Options) fileAccount() (Account, error) {
	user, err := readLine("--username-file", o.UsernameFile)
	if err != nil {
		return Account{}, err
	}
	password, err := readLine("--password-file", o.PasswordFile)
	return Account{User: strings.TrimSpace(user), Password: Secret(password)}, err
}

// readLine returns a file's one line without what editors put around it.
// Spaces stay, because a password may have them.
func readLine(option, path string) (string, error) {
	if path = clean(path); path == "" {
		return "", nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fileError(option, err)
	}
	line := strings.Trim(strings.TrimPrefix(string(content), "\uFEFF"), "\r\n")
	if strings.TrimSpace(line) == "" || strings.ContainsAny(line, "\r\n\x00") {
		return "", fmt.Errorf("%s: %q must hold exactly one line of UTF-8 text", option, path)
	}
	return line, nil
}

// fileError leaves the path out: people put the password itself in --password-file.
func fileError(option string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read the file that %s names: %w", option, err)
}
