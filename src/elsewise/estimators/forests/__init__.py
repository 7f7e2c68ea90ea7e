"""Honest trees and forests."""
