package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A comma or space separates two URLs only before a scheme: a password may hold either.
var nextURL = regexp.MustCompile(`(?i)[,\s]["']?(amqps?|https?)://`)

// splitURLs flattens repeated options that may each be a list.
func splitURLs(values []string) []string {
	var urls []string
	for _, value := range values {
		// Quotes may be around the whole list or around each URL, so they need not pair up.
		add := func(text string) {
			if text = strings.Trim(text, "\"', \t\r\n"); text != "" {
				urls = append(urls, text)
			}
		}
		start := 0
		for _, match := range nextURL.FindAllStringIndex(value, -1) {
			add(value[start:match[0]])
			start = match[0]
		}
		add(value[start:])
	}
	return urls
}

var (
	errAmbiguousURL = errors.New("percent-encode the special characters of the user, password and vhost (/ as %2F, ? as %3F, # as %23, @ as %40, % as %25), or use --password-file")
	errBadHost      = errors.New("cannot read the host, port or path: write each URL in full, as scheme://user:password@host:port/path")
)

// parseURL reads the credentials by itself, since net/url refuses characters
// in them that other clients accept, and quotes its input in errors.
func parseURL(text string, schemes ...string) (*url.URL, Account, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	if scheme = strings.ToLower(scheme); rest == "" || !slices.Contains(schemes, scheme) {
		return nil, Account{}, fmt.Errorf("write a URL that begins %s://", strings.Join(schemes, ":// or "))
	}
	var account Account
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		rawUser, rawPassword, _ := strings.Cut(rest[:at], ":")
		user, userErr := url.PathUnescape(rawUser)
		password, passwordErr := url.PathUnescape(rawPassword)
		if userErr != nil || passwordErr != nil || strings.ContainsAny(rest[:at], "/?#") {
			return nil, Account{}, errAmbiguousURL
		}
		account, rest = Account{User: user, Password: Secret(password)}, rest[at+1:]
	}
	parsed, err := url.Parse(scheme + "://" + rest)
	if err != nil || strings.Contains(parsed.Host, ",") {
		return nil, Account{}, errBadHost
	}
	if port := parsed.Port(); port != "" {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, Account{}, errBadHost
		}
	}
	return parsed, account, nil
}

// urlError says which URL is wrong by its place, because its text is not safe to show.
func urlError(option string, index, count int, err error) error {
	if count > 1 {
		return fmt.Errorf("%s, URL %d of %d: %w", option, index+1, count, err)
	}
	return fmt.Errorf("%s: %w", option, err)
}
