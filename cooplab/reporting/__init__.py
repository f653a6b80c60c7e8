"""Tables, figures and reports. They read nothing but the results."""
