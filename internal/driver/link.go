package driver

import (
	"golang.org/x/time/rate"
)

// Link is a driver with the limiter that paces all calls on it. Its fields are hidden,
// so that an exported type can be built on it and promise nothing.
type Link struct {
	driver  Driver
	limiter *rate.Limiter
}

// NewLink joins a driver and its limiter.
func NewLink(driver Driver, limiter *rate.Limiter) Link { return Link{driver, limiter} }

// Driver is nil in the zero Link.
func (l Link) Driver() Driver { return l.driver }

// Limiter paces the driver.
func (l Link) Limiter() *rate.Limiter { return l.limiter }
