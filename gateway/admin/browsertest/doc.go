// Package browsertest tests the dashboard, the pages and the shop in headless Chromium. It is a module
// of its own so that the library does not depend on a browser driver.
package browsertest
