# Maps only.
{}
