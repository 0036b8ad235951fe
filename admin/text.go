package admin

// Text is other people's bytes: a key, a header, a body.
type Text string
