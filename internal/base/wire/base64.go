package wire

import (
	"bytes"
	"encoding/base64"
)

// base64Digits maps a character of either alphabet to that of the standard one.
var base64Digits = func() (digits [256]byte) {
	for _, c := range []byte("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/") {
		digits[c] = c
	}
	digits['-'], digits['_'] = '+', '/'
	return digits
}()

// StandardBase64 moves the digits of text to its start, in the standard alphabet,
// and returns their number.
func StandardBase64(text []byte) (digits int, ok bool) {
	for _, c := range bytes.TrimRight(text, "=\r\n") {
		if digit := base64Digits[c]; digit != 0 {
			text[digits] = digit
			digits++
		} else if c != '\n' && c != '\r' {
			return 0, false
		}
	}
	return digits, digits%4 != 1
}

// DecodeBase64 decodes any form of base64. It overwrites text.
func DecodeBase64(text []byte) (content []byte, ok bool) {
	digits, ok := StandardBase64(text)
	content, _ = base64.RawStdEncoding.AppendDecode([]byte{}, text[:digits]) // they have been checked
	return content, ok
}
